"""Pascal VOC: a folder with an XML file for each image."""
