-- Revisions now record when they were served, and objects who set their holds. A replica that knows
-- neither would drop the first and undo the second.
UPDATE leader SET oldest_writer = 2;
