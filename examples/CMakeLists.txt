# Each folder is a whole consumer that also builds alone, against an installed cukeep.
