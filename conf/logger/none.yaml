# history.csv is written in any case.
