from condctl.cli.main import main

main()
