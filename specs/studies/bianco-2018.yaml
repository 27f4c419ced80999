# Bianco et al., 2018: accuracy against multiply-adds, parameters, memory and latency.
# The accuracies are torchvision's published ones, so no weights are downloaded.
kind: step
mode: forward
model: torchvision
batch_size: 1
matrix:
  model.architecture:
    [alexnet, vgg16, googlenet, inception_v3, resnet18, resnet50, resnet152, resnext50_32x4d, densenet121,
     squeezenet1_1, mobilenet_v2, shufflenet_v2_x1_0, efficientnet_b0, convnext_tiny, vit_b_16]
