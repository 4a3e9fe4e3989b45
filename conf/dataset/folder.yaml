root: null
labels: null       # if they are not under the root
group: auto        # auto, folder, none, or a regular expression: which frames show one animal or scene
shares: [6, 2, 2]  # of train, val and test, where the data has no split
seed: 0            # of the split, which the run's own seed does not change

# Saliency only
depth: true        # false uses colour alone
train_sets: []
test_sets: []
