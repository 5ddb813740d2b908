statistics: true
