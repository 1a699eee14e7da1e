from kernelsight.cli.main import main

main()
