from ramet.cli.main import main

main()
