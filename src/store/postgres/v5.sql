-- Times are milliseconds since the Unix epoch.

-- Keys sort by their bytes, so that those with one prefix are neighbours in the index.
ALTER TABLE callboard.entries ALTER COLUMN key TYPE text COLLATE "C";
