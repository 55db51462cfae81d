name: kmhas
