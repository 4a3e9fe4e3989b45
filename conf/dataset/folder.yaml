root: null         # a folder, or several as [old,new]
labels: null       # if they are not under the root
group: auto        # auto, folder, none, or a regular expression: which frames show one animal or scene
shares: [6, 2, 2]  # of train, val and test, where the data has no split
seed: 0            # of the split, which the run's own seed does not change
folds: null        # cross-validation by group, as a sweep over `fold`
fold: null

# Saliency only
depth: true        # false uses colour alone
depth_polarity: auto  # near_bright or near_dark; auto infers it for 8-bit maps, and takes others as distance
train_sets: []
test_sets: []
