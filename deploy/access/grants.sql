-- The least that cachecanal needs of MySQL. Choose the password, and name your database in place of shop.
CREATE USER cachecanal IDENTIFIED BY 'change-me';
GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO cachecanal;
GRANT SELECT ON shop.* TO cachecanal;
-- It tells when a commit has become visible. MariaDB, and MySQL with GTIDs, do not need it.
GRANT SELECT ON performance_schema.* TO cachecanal;
