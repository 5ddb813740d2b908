backend: auto
width: 640
height: 480
fps: 25
seconds: 10
