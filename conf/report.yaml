runs: null
metrics: null  # the table's columns, such as [s_measure,weighted_f]; by default the field's usual ones
methods: null  # its rows, in this order; by default all
sets: null     # its groups of columns, likewise
names: null    # {old: new} for any of these
digits: 3
images: null   # those of the grid, by file name; by default six of each set
output: null
