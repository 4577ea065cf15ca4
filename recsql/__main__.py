from recsql.cli import main

main(prog_name="recsql")
