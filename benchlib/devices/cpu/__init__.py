"""The host: its cores, memory and sensors."""
