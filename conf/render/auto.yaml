backend: auto
width: 640
height: 480
fps: 25
seconds: 10
shadows: null  # null draws them only with a GPU renderer: in software they cost ten times more
