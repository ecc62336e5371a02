-- The least that cachecanal needs of MySQL. Choose the password, and name your database in place of shop.
CREATE USER cachecanal IDENTIFIED BY 'change-me';
GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO cachecanal;
GRANT SELECT ON shop.* TO cachecanal;
-- It tells when a commit has become visible, and shows a replica's heartbeats. MariaDB, and a MySQL primary with
-- GTIDs, do not need it.
GRANT SELECT ON performance_schema.* TO cachecanal;
-- Only if mysql.addr is a MariaDB replica, whose own lag the daemon must see:
--   GRANT SLAVE MONITOR ON *.* TO cachecanal;
