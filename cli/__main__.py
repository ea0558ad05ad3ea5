from gridwarden.cli.app import main

main()
