"""What happens to each image. Each module defines COMPONENT, whose options are the fields of ImageTransform."""
