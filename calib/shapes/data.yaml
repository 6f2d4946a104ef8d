train: images
val: images
names: [circle, square, triangle, star]
