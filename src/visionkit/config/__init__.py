"""From `key=value` words and Python keywords to one plain config, through Hydra."""
