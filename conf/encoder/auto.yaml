name: auto
source: null  # any hub id or folder
