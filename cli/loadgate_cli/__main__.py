from loadgate_cli.main import main

main()
