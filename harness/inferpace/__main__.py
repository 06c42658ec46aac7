from inferpace.cli.app import main

main()
