runs: null
output: null
