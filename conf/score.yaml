predictions: null
labels: null
split: null       # by default, the splits that the predictions touch
split_from: null  # a run's folder: score the images that it scored
group: auto       # auto, folder, none, or a regular expression: which frames show one animal or scene
threshold: null   # from which boxes count: by default as `predict` counted, or 0.25 for other methods
name: null        # the method's name in a report; by default that of the predictions' folder
output: null
