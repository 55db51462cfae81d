name: hub
