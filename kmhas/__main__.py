from kmhas.commands.cli import main

main()
