-- Listing runs counts each run's items by status, without reading their values and output.
CREATE INDEX run_items_by_status ON run_items (run, status);
