# Whichever one GPU is free first.
cluster: {gpus: 1}
