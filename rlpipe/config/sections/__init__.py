"""The schemas of the config's sections. `rlpipe.config.schema.Config` joins them."""
