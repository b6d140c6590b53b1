from proctor.cli.main import main

main(prog_name="proctor")
