memory: true
