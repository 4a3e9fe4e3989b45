# Each entry of `callbacks` is a name with a Lightning callback under it.
