from slopewise.cli import main

main()
