"""Running a trained network: the model file and the loop that feeds it images."""
