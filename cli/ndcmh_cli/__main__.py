"""python -m ndcmh_cli"""

from ndcmh_cli.main import main

main()
