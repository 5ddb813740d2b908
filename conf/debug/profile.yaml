profile: true
