from padtool._cli import main

main(prog_name="padtool")
