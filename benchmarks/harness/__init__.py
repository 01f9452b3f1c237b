"""Compare PCL with other algorithms: plan runs, train them, store the results and report on them."""
