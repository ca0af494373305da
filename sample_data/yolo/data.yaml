train: train.txt
val: val.txt
names: [ball, house, tree]
