name: ternary
