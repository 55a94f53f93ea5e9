"""`picspider download`: a list fed to the usual workers, and an account of every row."""
