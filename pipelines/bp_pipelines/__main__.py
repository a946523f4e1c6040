from bp_pipelines.cli import main

main()
