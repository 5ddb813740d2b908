"""The config's typed schema, and its composition from YAML files and overrides."""
