carry: true
