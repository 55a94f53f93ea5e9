from picspider.cli.main import main

main()
