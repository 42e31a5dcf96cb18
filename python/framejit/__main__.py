"""`python -m framejit`."""

from framejit._launch import main

main()
