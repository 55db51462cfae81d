name: unsmile
