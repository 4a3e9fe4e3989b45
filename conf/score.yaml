predictions: null
labels: null
split: null
name: null  # the method's name in a report; by default that of the predictions' folder
output: null
