"""The methods that NDCMH is compared with. `catalogue.BASELINES` lists them."""
