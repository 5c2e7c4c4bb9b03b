-- From this version on, async_calls.request, .reply and .callback hold the word "sealed", and their content is
-- encrypted in request_body and reply_body. A gateway encrypts the rows that were written in clear.

-- Work that must still be done before no clear text is left in the database's files. It cannot run in a transaction.
CREATE TABLE pending_tasks (
    task TEXT PRIMARY KEY
);
INSERT INTO pending_tasks (task) SELECT 'vacuum'
WHERE EXISTS (SELECT 1 FROM coverage) OR EXISTS (SELECT 1 FROM functions) OR EXISTS (SELECT 1 FROM async_calls);
