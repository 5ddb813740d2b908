stop_on_nan: true
